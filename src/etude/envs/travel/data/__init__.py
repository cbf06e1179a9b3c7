"""The sandbox of flights, roads and places: what it holds, its files, and the small one that is built in."""
