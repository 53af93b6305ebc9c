"""The files of a version: their schemas, and how they are read and written. `migrations` converts earlier formats."""
