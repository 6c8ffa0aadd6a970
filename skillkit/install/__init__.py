"""Installing, locking, updating and packing skills."""
