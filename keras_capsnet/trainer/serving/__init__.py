"""A SavedModel over HTTP, in TF Serving's REST protocol, with a page to try it on."""
