"""Training the heads behind `identify` and `find`, in He et al.'s two stages."""
