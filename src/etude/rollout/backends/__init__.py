"""Where training plays its episodes: in this process, on Ray workers or through vLLM."""
