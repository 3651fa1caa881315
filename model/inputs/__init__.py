"""The model's named inputs. They need no weights, and an event updates them at a fixed cost."""
