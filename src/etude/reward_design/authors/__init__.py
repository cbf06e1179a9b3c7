"""The models and rules that write and review rewards."""
