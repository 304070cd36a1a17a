// Package standby runs two orchestrators on a real cluster of NATS servers.
package standby
