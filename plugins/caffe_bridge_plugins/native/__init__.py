"""The native plugin library: its C++ sources, and the code that builds them."""
