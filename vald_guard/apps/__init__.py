"""The command line, the gateway and the web app: thin, over `Guard`."""
