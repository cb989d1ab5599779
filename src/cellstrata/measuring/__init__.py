"""From outlines to numbers, in µm. docs/measures.md defines each."""
