"""Reading mask files and annotation exports onto their image's grid."""
