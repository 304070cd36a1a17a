package bus_test

import (
	"testing"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/testkit/fields"
)

func TestNoFieldOfAMessageIsLost(t *testing.T) {
	fields.Keep(t,
		fields.Of[api.Error]("APIError"),
		fields.Of[api.ApplyRequest]("ApplyRequest"),
		fields.Of[api.ApplyReply]("ApplyReply"),
		fields.Of[api.PlanReply]("PlanReply"),
		fields.Of[api.GetRequest]("GetRequest"),
		fields.Of[api.GetReply]("GetReply"),
		fields.Of[api.ActionRequest]("ActionRequest"),
		fields.Of[api.ActionReply]("ActionReply"),
		fields.Of[api.DumpRequest]("DumpRequest"), fields.Of[api.ExportRequest]("ExportRequest"),
		fields.Of[api.DocumentsReply]("DocumentsReply"),
		fields.Of[api.EventsRequest]("EventsRequest"),
		fields.Of[api.EventsReply]("EventsReply"),
		fields.Of[api.Audit]("Audit"),
		fields.Of[api.CredentialsRequest]("CredentialsRequest"),
		fields.Of[api.CredentialsReply]("CredentialsReply"),
		fields.Of[api.SecretRequest]("SecretRequest"),
		fields.Of[api.SecretReply]("SecretReply"),
		fields.Of[api.InventoryReply]("InventoryReply"),
		fields.Of[api.DoctorReply]("DoctorReply"),
		fields.Of[api.PushRequest]("PushRequest"),
		fields.Of[api.PushReply]("PushReply"),
		fields.Of[bus.AgentEvent]("AgentEvent"),
		fields.Of[bus.InventoryPage]("InventoryPage"),
		fields.Of[bus.GuestChanges]("GuestChanges"),
		fields.Of[bus.Heartbeat]("Heartbeat"),
		fields.Of[bus.AgentJob]("AgentJob"),
		fields.Of[bus.CancelAgentJobRequest]("CancelAgentJobRequest"),
		fields.Of[bus.AgentJobStatus]("AgentJobStatus"),
		fields.Of[bus.AgentError]("AgentError"),
		fields.Of[bus.AssignRequest]("AssignRequest"),
		fields.Of[bus.StampedVolume]("StampedVolume"),
		fields.Of[bus.Confirmation]("Confirmation"),
		fields.Of[bus.SnippetRequest]("SnippetRequest"),
		fields.Of[bus.SnippetResult]("SnippetResult"),
		fields.Of[bus.PruneSnippetsRequest]("PruneSnippetsRequest"),
		fields.Of[bus.PruneSnippetsResult]("PruneSnippetsResult"),
		fields.Of[bus.FileTarget]("FileTarget"),
		fields.Of[bus.GrantRequest]("GrantRequest"),
		fields.Of[api.TransferGrant]("TransferGrant"),
	)
}
