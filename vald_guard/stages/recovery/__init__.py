"""VALD's last three stages: responses to views, late detection and consolidation."""
