"""What each file format needs beyond Pillow. The rare codecs are imported only when a file needs them."""
