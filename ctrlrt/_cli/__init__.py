"""The commands `ctrlrt` and `ctrlrt-manager`."""
