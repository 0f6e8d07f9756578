"""The test suite; docs/development.md describes its layout."""
