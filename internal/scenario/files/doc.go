// Package files tests what people ask of image files: that they are signed, and that one is deleted.
package files
