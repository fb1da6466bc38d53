"""Building the web app, and serving it on loopback."""

from collections.abc import Sequence
from pathlib import Path

import gradio as gr

from vald_guard.apps.ui.chat import chat_tab
from vald_guard.apps.ui.workbench import workbench_tab
from vald_guard.errors import UsageError
from vald_guard.guard import Guard
from vald_guard.lab.cases import RecordedCase
from vald_guard.lab.store import Store

UPLOAD_SECONDS = 600
"""How long Gradio's copy of an upload stays on disk."""


def start(guard: Guard, cases: Sequence[RecordedCase], store: Store, port: int | None = None) -> gr.Blocks:
    """Serve in a background thread, on `port` or the first free one from 7860. The result has `local_url`."""
    with gr.Blocks(
        title="vald-guard", analytics_enabled=False, fill_width=True, delete_cache=(60, UPLOAD_SECONDS)
    ) as page:
        with gr.Tab("Chat"):
            chat_tab(guard)
        with gr.Tab("Workbench", render_children=True):
            workbench_tab(guard, cases, store)
    # System fonts, since Gradio's own come from another host. Its grey for labels is too faint to read.
    theme = gr.themes.Default(primary_hue="sky", font=["system-ui", "sans-serif"], font_mono=["monospace"])
    theme.set(body_text_color_subdued="*neutral_500")
    try:
        # Each of these is named, since a GRADIO_* variable could otherwise open the app to other machines.
        page.launch(
            server_name="127.0.0.1",
            server_port=port,
            share=False,
            ssr_mode=False,
            mcp_server=False,
            enable_monitoring=False,
            run_history=False,
            footer_links=[],
            max_file_size=guard.settings.max_bytes,
            theme=theme,
            css_paths=Path(__file__).with_name("style.css"),
            prevent_thread_lock=True,
            quiet=True,
        )
    except OSError as error:
        raise UsageError(f"The port {port or 7860} is in use or not allowed. Name another with --port.") from error
    return page
