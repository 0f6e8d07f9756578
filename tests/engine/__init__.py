"""The engine as users meet it: architectures, memory, threads, and faults that other libraries have had."""
