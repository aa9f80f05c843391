"""`popout train`: teaching a model the classes of the user's labelled images."""
