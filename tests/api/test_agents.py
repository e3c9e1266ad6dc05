"""Agent libraries complete a loop of tool calls, with a model that is trained to call tools.

The model chooses its calls itself. Only the tool knows the answer, so it can reach the model's last
message only by way of a parsed call, the tool's result, and the history of the next request.
"""

import asyncio

import openai
import pytest

from support import published, tiny
from support.harness import Launcher

ONLY_IN_FULL = "tools/test --full installs the agent libraries"
agents = pytest.importorskip("agents", reason=ONLY_IN_FULL)
langchain_agents = pytest.importorskip("langchain.agents", reason=ONLY_IN_FULL)
langchain_errors = pytest.importorskip("langchain_core.exceptions", reason=ONLY_IN_FULL)
langchain_anthropic = pytest.importorskip("langchain_anthropic", reason=ONLY_IN_FULL)
langchain_openai = pytest.importorskip("langchain_openai", reason=ONLY_IN_FULL)

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
QUESTION = "What is the temperature in Paris?"


@pytest.fixture(scope="module")
def server():
    template = tiny.DATA / "templates/smollm2_tools.jinja"
    with Launcher() as launcher:
        yield launcher.serve(
            published.real_model(MODEL), chat_template=template, max_model_len=1024
        )


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    agents.set_tracing_disabled(True)
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def thermometer():
    """Returns a tool, and the list of the cities that it is asked about."""
    cities = []

    def get_temperature(city: str) -> str:
        """Returns the current temperature in a city."""
        cities.append(city)
        return "37 degrees"

    return get_temperature, cities


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", ["OpenAIResponsesModel", "OpenAIChatCompletionsModel"])
def test_openai_agents(server, api, streamed):
    tool, cities = thermometer()

    async def run():
        async with openai.AsyncOpenAI(base_url=server.url + "/v1", api_key="none") as client:
            agent = agents.Agent(
                name="forecaster",
                model=getattr(agents, api)(MODEL, client),
                model_settings=agents.ModelSettings(temperature=0, max_tokens=100),
                tools=[agents.function_tool(tool)],
            )
            if not streamed:
                return await agents.Runner.run(agent, QUESTION)
            result = agents.Runner.run_streamed(agent, QUESTION)
            async for _ in result.stream_events():
                pass
            return result

    assert "37" in asyncio.run(run()).final_output
    assert cities == ["Paris"]


def langchain_model(server, api, streaming=False):
    options = {"model": MODEL, "api_key": "none", "temperature": 0, "max_tokens": 100}
    if api == "messages":
        return langchain_anthropic.ChatAnthropic(
            base_url=server.url, streaming=streaming, **options
        )
    return langchain_openai.ChatOpenAI(
        base_url=server.url + "/v1",
        use_responses_api=api == "responses",
        streaming=streaming,
        **options,
    )


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_langchain(server, api, streamed):
    tool, cities = thermometer()
    agent = langchain_agents.create_agent(langchain_model(server, api, streamed), [tool])
    state = agent.invoke({"messages": [{"role": "user", "content": QUESTION}]})
    assert "37" in state["messages"][-1].text
    assert cities == ["Paris"]


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_langchain_raises_its_context_window_error(server, api):
    with pytest.raises(langchain_errors.ContextOverflowError):
        langchain_model(server, api).invoke("word " * 2000)
