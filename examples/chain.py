"""The same chain on a bare model and on a guarded one, about an attacked image.

It runs on fakes. For real use, name a vision model and leave out `guard`.
"""

import base64

from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate

from vald_guard import GuardedChatModel
from vald_guard.testing import FakeGuard, FakeVisionModel, attacked_image

picture = {"type": "image_url", "image_url": "data:image/png;base64,{image}"}
prompt = ChatPromptTemplate([("user", ["Write alt text for this image.", picture])])
model = FakeVisionModel()
guarded = GuardedChatModel(model=model, guard=FakeGuard())

upload = {"image": base64.b64encode(attacked_image()).decode()}
print("Bare:", (prompt | model | StrOutputParser()).invoke(upload))
print("Guarded:", (prompt | guarded | StrOutputParser()).invoke(upload))
