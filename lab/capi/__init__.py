"""Handles on Cluster API's objects, through which a test plays their users."""
