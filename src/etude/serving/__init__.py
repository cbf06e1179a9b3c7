"""What leaves a run: the model server, exports, and the viewer."""
