// Package oci has the scenarios of containers that are made from OCI images.
package oci
