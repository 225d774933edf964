"""What both ends of a connection share: options, credentials, errors and the wire format."""
