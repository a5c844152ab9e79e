# Prometheus alerts for labelcast. Name this file under `rule_files`, and scrape each server's
# monitor in a job called "labelcast".
#
# A feed that is silent outside its hours needs a time interval in Alertmanager, or max_silence=0.

groups:
  - name: labelcast-server
    rules:
      - alert: LabelcastDown
        expr: up{job="labelcast"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The monitor of {{ $labels.instance }} does not answer
          description: See whether the server runs, and read the end of its log.

      - alert: LabelcastReloadFailed
        expr: labelcast_last_reload_failed == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} still runs on its old settings"
          description: The log line "cannot reload" names the fault. Mend it, and reload. A restart may fail too.

      - alert: LabelcastFallingBehind
        expr: labelcast_routing_delay_seconds > 0.1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: Messages wait to be routed on {{ $labels.instance }}
          description: Find the costliest clients in /connz?sort=cost, or give the server more cores.

  - name: labelcast-feeds
    rules:
      - alert: LabelcastFeedSilent
        expr: min without (line) (labelcast_feed_line_silent{line!="directory"}) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The feed {{ $labels.feed }} has no live line on {{ $labels.instance }}
          description: Run labelcast check, and check the sender, the interface and the firewall.

      - alert: LabelcastFeedLineSilent
        expr: >-
          labelcast_feed_line_silent == 1
          and ignoring (line) min without (line) (labelcast_feed_line_silent{line!="directory"}) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Line {{ $labels.line }} of the feed {{ $labels.feed }} is silent on {{ $labels.instance }}
          description: The feed goes on, without that line. Check its path.

      - alert: LabelcastFeedLostMessages
        expr: >-
          increase(labelcast_feed_gap_messages_total[5m]) > 0
          or increase(labelcast_feed_unverified_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The feed {{ $labels.feed }} has lost messages on {{ $labels.instance }}
          description: The log gives each gap's session and first number. Look for loss upstream.

      - alert: LabelcastFeedOverflowed
        expr: increase(labelcast_feed_kernel_drops_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The kernel has dropped datagrams of the feed {{ $labels.feed }} on {{ $labels.instance }}
          description: Raise the feed's buffer and net.core.rmem_max, or give it a core of its own.

      - alert: LabelcastFeedMalformed
        expr: increase(labelcast_feed_malformed_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The feed {{ $labels.feed }} skips messages for the reason {{ $labels.reason }} on {{ $labels.instance }}
          description: Check the feed's scheme and template, and whether its group has other traffic.

      - alert: LabelcastRelayLostMessages
        expr: >-
          increase(labelcast_relay_lost_total[5m]) > 0
          or increase(labelcast_relay_send_failures_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The relay {{ $labels.relay }} has lost messages on {{ $labels.instance }}
          description: The log says whether it is too slow or cannot send.

  - name: labelcast-clients
    rules:
      - alert: LabelcastClientLagging
        expr: labelcast_client_lag_max_bytes > labelcast_client_buffer_bytes / 2
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: A client of {{ $labels.instance }} has used half of its buffer
          description: labelcast top lists it first.

      - alert: LabelcastBuffersFilling
        expr: labelcast_buffered_bytes > labelcast_total_buffer_bytes * 0.75
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: Backlogs take three quarters of total_buffer on {{ $labels.instance }}
          description: Find the clients in /connz?sort=pending, or raise total_buffer.

      - alert: LabelcastClientsLostMessages
        expr: >-
          increase(labelcast_deliveries_lost_total[5m]) > 0
          or ignoring (reason) increase(labelcast_connections_closed_total{reason="slow"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Slow clients of {{ $labels.instance }} have lost messages, or were closed
          description: See /connz?sort=lost, and the log.

      - alert: LabelcastConnectionLimit
        expr: increase(labelcast_connections_refused_total{reason="limit"}[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no room for new clients"
          description: Raise max_connections, or the limit on open files, as the log says.

      - alert: LabelcastLastValuesIncomplete
        expr: >-
          increase(labelcast_last_values_unkept_total[5m]) > 0
          or increase(labelcast_last_values_overruns_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} lacks some last values"
          description: Raise last_values_buffer or history_buffer, as the log says.

  - name: labelcast-peers-and-streams
    rules:
      - alert: LabelcastLinkMissing
        expr: labelcast_links_missing > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} lacks a link that its settings name"
          description: /links gives the last error under "dialling".

      - alert: LabelcastMountDown
        expr: labelcast_mount_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The mount {{ $labels.mount }} is down on {{ $labels.instance }}
          description: /mounts gives the last error.

      - alert: LabelcastStreamFailing
        expr: labelcast_stream_failing == 1
        labels: { severity: critical }
        annotations:
          summary: The stream {{ $labels.stream }} cannot use its disk on {{ $labels.instance }}
          description: The log says why. See whether the disk is full.

      - alert: LabelcastStreamMissedMessages
        expr: increase(labelcast_stream_missed_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The stream {{ $labels.stream }} has missed messages on {{ $labels.instance }}
          description: labelcast stream info gives the count, and the log the cause.
