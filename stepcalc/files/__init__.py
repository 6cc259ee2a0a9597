"""Reading and writing files: the stored form, and the configs and logs of frameworks."""
