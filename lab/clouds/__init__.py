"""Stand-ins for AWS, Azure and their providers' controllers, which the real SDKs reach."""
