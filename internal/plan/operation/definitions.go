// Package operation carries out the work that stops a guest and brings it back. An
// operation is in the guest's notes from before the stop until all is as it should
// be, so any later run finishes it.
package operation

import "pve-operator/internal/mark"

// Definition lists an operation's stages, for each phase that its notes can be in.
type Definition struct{ Forward, Commit, Undo []Stage }

// replace puts another boot disk in the slot. A rollback is a replace with the previous
// disk, and a recreation is one that has options to reset.
var replace = Definition{
	Forward: []Stage{
		receiveBootDisk.OnFail(failReceipt),
		awaitReplicas.While(isReplicated).While(mustStop),
		beforeStop.While(isReplicated).While(mustStop).OnFail(failUnstarted),
		updateSnippets.OnFail(failSnippets),
		checkSlot,
		takeSnapshot.While(isRunning).OnFail(failUnstarted),
		liftProtection.While(mustStop),
		Stop.While(mustStop).OnFail(failUnstarted),
		takeSnapshot.OnFail(failUnstarted),
		rewind.OnFail(failUnstarted),
		keepOptions.OnFail(failKeep),
		recordRewound,
		resetOptions.While(mustStop).OnFail(failUnstarted),
		resetBootOrder.While(mustStop).OnFail(failUnstarted),
		swapBootDisk.OnFail(failUnstarted),
		recordStopped.While(hasNoSlot),
		Start.OnFail(failImage),
		CheckHealth.OnFail(failImage),
		AfterStart.OnFail(failImage),
		commit,
	},
	Commit: []Stage{retireOldDisk, finishCommit},
	Undo: []Stage{
		recordInbox,
		checkSlot,
		liftProtection.While(mustStop),
		Stop.While(mustStop).OnFail(Stuck),
		rewind.OnFail(giveUpRewind),
		recordRewound,
		restoreOptions.OnFail(Stuck),
		swapBootDisk.OnFail(Stuck),
		restoreBootOrder.OnFail(giveUpBootOrder),
		Start.While(hasSoundDisk).OnFail(GoOn),
		CheckHealth.While(hasSoundDisk).While(checksOldDisk).OnFail(GoOn),
		AfterStart.While(hasSoundDisk).While(hasServed).OnFail(GoOn),
		retireNewDisk,
		finishUndo,
	},
}

// restart does on the way what only a stopped guest allows, and may change its boot medium.
var restart = Definition{
	Forward: []Stage{
		Stop.While(mustStop).OnFail(failUnstarted),
		rewind.OnFail(failUnstarted),
		keepOptions.OnFail(failKeep),
		recordRewound,
		changeMedium.While(mustStop),
		convergeStopped.While(mustStop),
		recordStopped,
		Start.OnFail(failRestart),
		CheckHealth.OnFail(failRestart),
		AfterStart.OnFail(failRestart),
		finishRestart.While(hasNoSlot),
		commit,
	},
	Commit: []Stage{finishCommit},
	Undo: []Stage{
		Stop.While(mustStop).OnFail(Stuck),
		changeMedium.While(mustStop),
		Start.OnFail(GoOn),
		CheckHealth.While(checksOldDisk).OnFail(GoOn),
		AfterStart.OnFail(GoOn),
		finishUndo,
	},
}

var shutdown = Definition{
	Forward: []Stage{Stop.While(isRunning).OnFail(failUnstarted), finish},
	Undo:    []Stage{finishUndo},
}

// create takes a new guest to its first start. Anything that it still lacks holds
// that start up: a first boot without its data disk may do harm.
var create = Definition{
	Forward: []Stage{
		configureClone,
		finish.While(isCalledOff),
		confirmCopy,
		convergeNew,
		yieldIfTainted,
		finish.While(staysStopped),
		awaitPredecessors,
		Start.OnFail(failNew),
		CheckHealth.While(checksNewGuest).OnFail(failNew),
		AfterStart.OnFail(failNew),
		finish,
	},
}

var definitions = map[mark.OperationType]Definition{
	mark.Create:   create,
	mark.Restart:  restart,
	mark.Stop:     shutdown,
	mark.Replace:  replace,
	mark.Rollback: replace,
	mark.Recreate: replace,
}
