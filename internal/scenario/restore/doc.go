// Package restore tests a store from a backup beside guests that have moved on since.
package restore
