package bus

import "fmt"

// The oldest NATS that the orchestrator accepts.
const (
	oldestMajor = 2
	oldestMinor = 12
)

// CheckServerVersion refuses a NATS server that is too old for the store.
func CheckServerVersion(version string) error {
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil {
		return fmt.Errorf("the NATS server gives its version as %q, which cannot be read", version)
	}
	if major < oldestMajor || major == oldestMajor && minor < oldestMinor {
		return fmt.Errorf("NATS %s is too old; upgrade it to %d.%d or later, or use the embedded server", version, oldestMajor, oldestMinor)
	}
	return nil
}
