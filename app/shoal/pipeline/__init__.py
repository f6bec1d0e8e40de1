"""One task without I/O: records in; assignments, rejections, events and snapshots out."""
