"""From findings to drawings and a page."""
