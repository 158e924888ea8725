"""The publishers of detections, markers, labelled clouds and class metadata."""
