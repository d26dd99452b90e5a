"""The Slack app: a review as a message, and a click as a decision. docs/how-to/slack.md is its manual.

Its messages are deliveries like any other, which `fence.actions.notices` owes, retries and logs.
"""
