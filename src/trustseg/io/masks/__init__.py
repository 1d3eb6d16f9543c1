"""Private. Mask files and annotation exports, read onto their image's grid."""
