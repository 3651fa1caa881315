"""The application factory, its guard, and one router a subject."""
