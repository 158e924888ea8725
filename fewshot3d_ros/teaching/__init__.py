"""The services that change the support bank."""
