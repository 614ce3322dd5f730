"""From a user's text or object to something that acts."""
