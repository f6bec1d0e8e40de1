# Shoal's topics, each named NAME.<key>. `shoal topics apply` and `shoal run` create them from
# this file; the `topics_file` setting names a copy of your own.
#
#   partitions  a number, `input` (as many as the input topic) or `tasks` (one for each task)
#   required    the worker will not start on a topic that differs
#   preferred   asked for at creation, and dropped if the service refuses; a difference is a warning
#
# A value of `input` is copied from the input topic. Replication, and any setting not named here,
# is the cluster's default.

assignments:
  partitions: input
  required:
    cleanup.policy: delete
  preferred:
    max.message.bytes: 16777216  # holds the record's key and copied fields

events:
  partitions: 1
  required:
    cleanup.policy: delete  # compaction would keep only each model's last event
  preferred:
    retention.ms: -1  # old ids are resolved from old events
    retention.bytes: -1
    max.message.bytes: 16777216  # a split into many clusters carries all their centers

members:  # only with the setting `members`
  partitions: input
  required:
    cleanup.policy: compact
  preferred:
    segment.bytes: 67108864
    segment.ms: 3600000

snapshots:
  partitions: 1
  required:
    cleanup.policy: compact
  preferred:
    segment.bytes: 16777216  # the cleaner skips the newest segment, and every reader reads it
    segment.ms: 3600000
    min.cleanable.dirty.ratio: 0.2

state:
  partitions: tasks
  required:
    cleanup.policy: compact
  preferred:
    max.message.bytes: 16777216  # a model's marker lists its live ids
    segment.bytes: 67108864
    segment.ms: 3600000
    min.cleanable.dirty.ratio: 0.2

order:
  partitions: tasks
  required:
    cleanup.policy: delete
  preferred:
    retention.ms: input  # a time range can be replayed while both topics hold it
    retention.bytes: -1
    max.message.bytes: 16777216  # the entry after a reset lists every model

rejected:
  partitions: input
  required:
    cleanup.policy: delete
  preferred:
    retention.ms: input  # a record's reason lasts as long as the record
    retention.bytes: -1
    max.message.bytes: 16777216  # holds the original record, encoded
