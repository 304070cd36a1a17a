// Package advice tests promise 12. Each case brings a resource to a wait, a failure or a
// refusal, and does what its next move says, word for word. That must end it and lose no data.
//
// A pvectl command is cut out of the text and run by pvectl itself, and a line for root is
// done on the simulator. The test fails if a reason that needs a person has no case.
package advice
