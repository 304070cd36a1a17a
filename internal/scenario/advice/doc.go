// Package advice tests promise 12. Each case brings a resource to a wait, a failure or a
// refusal, and does what its next move says, word for word. That must end it and lose no data.
package advice
