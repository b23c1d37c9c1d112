"""What a deployment's separate machines give an app's server and clients, within one process."""
