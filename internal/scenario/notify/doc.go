// Package notify tests what Notifiers send, with the whole product.
package notify
