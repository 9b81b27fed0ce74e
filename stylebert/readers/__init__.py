"""From users' files and objects to rows and documents. A reader says what it did, and asks when in doubt."""
