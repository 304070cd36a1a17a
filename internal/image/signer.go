package image

// Signer is the OpenPGP key that made a signature, by fingerprints in upper-case hex.
type Signer struct {
	Key string `json:"key"`
	// Subkey is empty if the primary key itself signed.
	Subkey string `json:"subkey,omitempty"`
}

// SignatureFault is why the signature of a list of checksums does not count.
type SignatureFault struct {
	Cause string `json:"cause"`
	Next  string `json:"next"`
}
