"""What `import tracer` offers. The public names are listed in `tracer/__init__.py`."""
