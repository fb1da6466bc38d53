"""The lab for the text screen: samples, fitting, shield training and evaluation."""
