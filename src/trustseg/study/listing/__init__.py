"""Finding a study's images and masks in a manifest, two patterns, a folder or an annotation export."""
