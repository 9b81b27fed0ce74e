"""From users' files to rows and documents."""
