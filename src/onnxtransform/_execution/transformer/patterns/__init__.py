"""Read a transformer out of a graph, whichever exporter wrote it."""
