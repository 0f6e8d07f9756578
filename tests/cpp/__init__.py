"""Generated C++, compiled and run."""
