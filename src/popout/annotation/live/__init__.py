"""`popout label`: the server behind the editor, and the model that learns beside it."""
